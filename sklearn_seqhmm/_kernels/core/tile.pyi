N_LANES: int
TILE_SIZE: int
