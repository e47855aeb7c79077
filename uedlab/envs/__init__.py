"""The domain contract, its registry and its checks, and the parts that domains are built from."""
