parameters:
  - name: N_root
    values: [{demes: {A: {epochs: {0: start_size}}}}]
  - name: N_now
    values: [{demes: {A: {epochs: {1: start_size}}}}]
  - name: T
    values: [{demes: {A: {epochs: {0: end_time}}}}]
