"""Following instructions in BabyAI (Chevalier-Boisvert et al., 2019), from `minigrid`."""
