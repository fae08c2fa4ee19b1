"""The geometry of the belt: scaling, stitching, tiling and settling. No I/O, clock or thread."""
