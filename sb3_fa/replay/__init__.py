"""Replay buffers: frame storage, n-step sampling and priorities."""

from sb3_fa.replay.buffer import ArrayReplayBuffer, FrameReplayBuffer

__all__ = ["ArrayReplayBuffer", "FrameReplayBuffer"]
