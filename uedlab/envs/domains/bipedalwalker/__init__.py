"""The walker on terrain that a few numbers describe, with Gymnasium's body and physics."""
