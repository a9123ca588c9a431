extends: EMMA-S2T-mini
rfgen: {array: {num_rx: 1}, config: {samples: 160, environments: [indoor_office, urban_micro]}}
splits: {train: {count: 8}, dev: {count: 6}}
