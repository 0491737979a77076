# PS + MCGP with the budget of Loseva and Lipinsky, in front of any model of one row for each clip.
hear: recording
level: keep
augment: none
settings:
  select: ps_mcgp
  mcgp_population: 150
  mcgp_generations: 100
