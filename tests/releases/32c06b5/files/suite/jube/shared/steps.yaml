# The steps of every benchmark. They run in RUN/<number>_<step>/work, so ../../ is the run, which holds
# its own copy of the code. No parameter's text is ever put into these commands.
#
# JUBE evaluates `active` on every run and continue. The first time, plan_or_poll() checks all jobs before any is
# submitted. Later, it asks Slurm about jobs that ended without leaving their done file. It also keeps a
# second JUBE off the run.
step:
  - name: get_container
    tag: container
    use: [systemInfo, systemParameter, executeset, modelParameter]
    do:
      - {active: $suite.plan_or_poll(), done_file: ready, _: ../../python -m perjoule.cli.step submit $jube_wp_id}
      - grep -qx 'exit 0' ready

  - name: benchmark
    tag: "!container"
    use: [systemInfo, systemParameter, executeset, modelParameter]
    do:
      - {active: $suite.plan_or_poll(), done_file: ready, _: ../../python -m perjoule.cli.step submit $jube_wp_id}

  # It runs after a failed job too, and gives that job's row its Status.
  - name: combine_energy
    tag: "!container"
    depend: benchmark
    do:
      - active: $suite.plan_or_poll()
        _: ../../python ../../code/aux/combine_energy.py --run benchmark --output benchmark/combined_energy.csv
