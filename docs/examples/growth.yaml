description: One deme that changes size once. The values are first guesses.
time_units: generations
demes:
  - name: A
    epochs:
      - {start_size: 8000, end_time: 3000}
      - {start_size: 15000}
