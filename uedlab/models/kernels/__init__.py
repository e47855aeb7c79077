"""The fused CPU code behind the recurrent core. Tests hold it to plain torch."""
