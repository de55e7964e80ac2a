"""A map in the robot's world: fitted to surveys, grids and GPS, and drawn as a grid."""
