"""Methods that approximate any log density. Nothing here knows of a model.

    laplace/     `sb.laplace`: a mode, a Gaussian there, and numerical integration
    mcmc/        `sb.sample` and `sb.gibbs`, and the ensemble sampler that runs for each key
    streaming/   variational inference, SGLD and SMC over a coreset of a stream's rows

`kalman.py` is `sb.Kalman`, and `information_filter.py` is the filter that the drift models run for
each event. `glm.py` and `glm_sample.py` fit generalised linear models, and `importance.py` samples
many small posteriors on the host. `fits.py` and `diagnostics.py` hold public results and checks.
The methods share `parameters.py`, `density.py` and `compilation.py`.
"""
