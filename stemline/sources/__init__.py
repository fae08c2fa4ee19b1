"""Where blocks of scan lines come from."""
