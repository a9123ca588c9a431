extends: EMMA-WIDE-mini-v0.4
rfgen: {sites: [office_floor-1, suburb-1], config: {samples: 2048}}
splits: {train: {count: 8}, dev: {count: 8}}
