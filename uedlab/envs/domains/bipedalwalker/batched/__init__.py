"""`--physics batched`: the walker's own rigid-body problem, solved for many lanes at once.

It follows the algorithms of Box2D 2.3 (Erin Catto): sequential impulses, clipped contact
manifolds and sub-steps at the time of impact.
"""
