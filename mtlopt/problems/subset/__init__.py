"""Choosing k features: CIP's two objectives, and the proofs of their bounds."""
