"""MuJoCo models, stepped in batches, whose levels are ranges over the model's parts."""
