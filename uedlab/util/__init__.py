"""Small tools that know nothing about reinforcement learning."""
