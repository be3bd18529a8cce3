import sys, time
from perjoule import track
with track("loop", unit="tokens", warmup_steps=2, out=sys.argv[1], settings={"batch": 8}) as run:
    for step in range(12):
        time.sleep(0.05)
        run.step(8, 1 / (step + 1))
