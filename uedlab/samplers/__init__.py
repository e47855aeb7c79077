"""Samplers hand a domain's levels to the lanes, and score them by the episodes that come back."""
