# Deleanu, 2020. `cry sweep` runs the grid.
hear: recording
level: keep
augment: none
settings:
  solver: liblinear
  C: 1
  max_iter: 1000
  tol: 1e-5
  clip: 0
grid:
  - {C: 1, max_iter: 1000, tol: 1e-5}
  - {C: 1, max_iter: 2000, tol: 1e-5}
  - {C: 1, max_iter: 3000, tol: 1e-5}
  - {C: 0.8, max_iter: 3000, tol: 1e-4}
  - {C: 0.7, max_iter: 3000, tol: 1e-4}
  - {C: 100, max_iter: 3000, tol: 1e-4}
  - {C: 1000, max_iter: 3000, tol: 1e-4}
  - {C: 1000, max_iter: 5000, tol: 1e-4}
