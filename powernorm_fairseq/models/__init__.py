"""The transformers: their layers, stacks and placements."""

from .placements import Placement, SubLayer, register_placement

__all__ = ["Placement", "SubLayer", "register_placement"]
