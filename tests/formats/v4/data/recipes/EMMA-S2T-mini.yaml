format_version: 1
dataset_id: EMMA-S2T-mini
task_id: E-S2T-CAP
version: v0.2
rfgen:
  generator: emma-scenes
  commit: r1
  config:
    samples: 160
    sample_rate_hz: 10000000.0
    carriers_hz: [2440000000.0]
    environments: [indoor_office, urban_micro]
    los_probability: 0.5
    speed_mps: [0.0, 3.0]
    aoa_deg: [-60.0, 60.0]
    snr_db: [-10.0, 20.0]
    emitters: [1, 3]
    waveforms: [ook, qpsk, ofdm, fm]
    bandwidth: [0.05, 0.25]
    roll_off: [0.2, 0.5]
    frequency_offset: [-0.1, 0.1]
    preamble: false
    interference:
      probability: 0.0
      sir_db: [5.0, 20.0]
      waveforms: [qpsk, gmsk, ofdm, fm]
    transmitters:
      count: 0
      ideal: false
      seed: 1
      iq_gain_db: 1.0
      iq_phase_deg: 5.0
      oscillator_ppm: 20.0
      phase_noise_deg: [0.5, 1.5]
      leakage_dbc: [-50.0, -35.0]
      amplifier_spread: 0.05
      back_off_db: 15.0
      drift: 0.05
    receivers:
      count: 0
      ideal: false
      seed: 1
      iq_gain_db: 0.2
      iq_phase_deg: 1.3
      oscillator_ppm: 2.0
      phase_noise_deg: [0.5, 1.5]
      dc_dbfs: [-70.0, -55.0]
      calibration_gain_db: 0.3
      calibration_phase_deg: 3.0
      sessions: 4
    adc:
      bits: 12
      level_dbfs: [-26.0, -14.0]
    captions: {references: 3}
  array: {geometry: linear, num_rx: 1, rows: 1, spacing_wavelengths: 0.5}
splits:
  train: {start: 6000000, stop: 6000007, count: 8}
  dev: {start: 6500000, stop: 6500005, count: 6}
  holdout: {count: 6, commitment: 
      sha256:ae75edb16f79f840902e9ee187153e7f1e56acddf01fc6966eff12d6e1837363}
label_extraction: {caption: 'scene[].captions', question: 'scene[].questions', answer: 'scene[].answers'}
target_domain: spectrum_monitoring
