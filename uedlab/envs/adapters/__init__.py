"""Adapters, which put the envs that users already have behind the domain contract."""
