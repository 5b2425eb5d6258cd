"""The mathematics of experiments, on plain arrays and with no state.

Everything starts from the `ArmStatistics` in `arms`. `lift_test` compares a variant with its
control: `rates` or `means` gives the test statistic, and `evidence` turns that into an e-value.
`intervals` and `best_arm` describe the arms' posteriors at one look.
"""
