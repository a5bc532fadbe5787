"""Text generation from a compiled or loaded decoder. It needs no torch."""

from shaderloom.generation.decoder import CacheFullError
from shaderloom.generation.loop import Conversation, generate, generate_batch

__all__ = ["CacheFullError", "Conversation", "generate", "generate_batch"]
