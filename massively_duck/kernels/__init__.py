"""Row programs, aggregates and the hand-written loops around them."""
