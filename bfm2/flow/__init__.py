"""Flow matching, from noise ``x_0`` at t = 0 to data ``x_1`` at t = 1."""
