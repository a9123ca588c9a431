format_version: 1
dataset_id: small
task_id: E-LOC-AOA
version: v0.1
rfgen:
  generator: emma-scenes
  commit: r1
  config:
    samples: 64
    sample_rate_hz: 20000000.0
    carriers_hz: [3500000000.0]
    environments: [indoor_office, urban_micro]
    los_probability: 0.5
    speed_mps: [0.0, 3.0]
    aoa_deg: [-60.0, 60.0]
    snr_db: [-25.0, 25.0]
    emitters: [1, 1]
    waveforms: [qpsk, 16qam, ofdm, gmsk]
    bandwidth: [0.3, 0.8]
    roll_off: [0.2, 0.5]
    frequency_offset: [-0.1, 0.1]
    preamble: false
    interference:
      probability: 0.1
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
  array: {geometry: linear, num_rx: 2, rows: 1, spacing_wavelengths: 0.5}
splits:
  train: {start: 1000000, stop: 1000015, count: 16}
  dev: {start: 1500000, stop: 1500009, count: 10}
  holdout: {count: 10, commitment: 
      sha256:2f35ebd4227802b107ae781daec1a4a95e24f158a7092cffb5de99888fa82a1f}
label_extraction: {aoa_deg: 'emitters[].aoa_deg', los_flag: 'emitters[].los_flag'}
target_domain: sensing
real_capture_counterpart: export
