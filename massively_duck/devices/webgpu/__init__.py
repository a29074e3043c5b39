"""A GPU of any maker, through the wgpu package."""
