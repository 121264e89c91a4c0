from typing import disjoint_base

@disjoint_base
class Emission: ...
