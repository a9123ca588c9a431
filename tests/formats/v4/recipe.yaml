extends: EMMA-LOC-mini
dataset_id: small
real_capture_counterpart: export
rfgen:
  array: {num_rx: 2}
  config: {samples: 64, carriers_hz: [3.5e9], environments: [indoor_office, urban_micro]}
splits: {train: {count: 16}, dev: {count: 10}}
