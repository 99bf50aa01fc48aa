parameters:
- name: N_A
  lower_bound: 100
  upper_bound: 1.0e6
  values: [{demes: {A: {epochs: {0: start_size}}}}]
- name: N_B_start
  lower_bound: 50
  upper_bound: 1.0e6
  values: [{demes: {B: {epochs: {0: start_size}}}}]
- name: N_B_end
  lower_bound: 100
  upper_bound: 1.0e6
  values: [{demes: {B: {epochs: {0: end_size}}}}]
- name: T_split
  lower_bound: 10
  upper_bound: 1.0e5
  values: [{demes: {B: start_time}}]
- name: m
  upper_bound: 0.01
  values: [{migrations: {0: rate}}]
