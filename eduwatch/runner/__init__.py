"""Discover plugins, and run each model in a worker process.

registry, jobs      the interface for other packages
aggregation         applies a plugin's aggregate to a feature's rows
process_pool        sends tasks to workers (`cluster`: to those of other machines)
fork_client         starts the fork server, and requests workers from it
fork_server         preloads the libraries, and forks a supervisor per worker (`preloading`)
supervisor          forks the worker, enforces its limits and cleans up
worker              loads the plugin (`loader`) and executes the task (`manifest`, `fitting`)
protocol            the message format (`serialization`: of tables)
result_validation   validates the worker's result, as its kind in `api.kinds` prescribes
"""
