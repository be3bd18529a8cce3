import json, os, sys
size, seed, env = int(sys.argv[1]), int(sys.argv[2]), os.environ
with open("seeds.txt", "a") as seeds:
    print(seed, file=seeds)
needed, seconds = {8: (4, 90), 16: (4, 16), 32: (4, 10), 64: (6, 9), 128: (9, 8)}[size]
seconds *= 1 + seed % 3 / 100
epochs = int(max(1, min(needed, float(env["ZEUS_COST_THRESH"]) / (150 * seconds))))
time = epochs * seconds
report = {"energy": 100 * time, "time": time, "cost": 150 * time, "num_epochs": epochs, "reached": epochs == needed}
with open(f"{env['ZEUS_LOG_DIR']}/{env['ZEUS_JOB_ID']}+bs{size}.train.json", "w") as stream:
    json.dump(report, stream)
