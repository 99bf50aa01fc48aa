description: B leaves A through a bottleneck and grows, with migration. The values are first guesses.
time_units: generations
demes:
- name: A
  epochs:
  - {start_size: 6000}
- name: B
  ancestors: [A]
  start_time: 1500
  epochs:
  - {start_size: 3000, end_size: 9000}
migrations:
- {demes: [A, B], rate: 4.0e-5}
