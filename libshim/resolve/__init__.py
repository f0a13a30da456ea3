"""Needs and providers in, a plan out. Nothing here writes."""

from libshim.resolve.case import ConsumerCase
from libshim.resolve.consumer_order import resolve

__all__ = ["ConsumerCase", "resolve"]
