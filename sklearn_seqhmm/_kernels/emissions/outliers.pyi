TAIL_INDEX: float
