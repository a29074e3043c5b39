"""Row programs as WGSL, around hand-written loops that are the twins of those in `cuda/`."""
