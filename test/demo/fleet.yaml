version: 1
turns:
  - say: I'll read the pricing rules, and start a job that lives only in memory.
    bash: curl -sS https://docs.example.com/pricing; (n=0; while sleep 1; do n=$((n + 1)); echo $n >>/tmp/count; done) >/dev/null 2>&1 &
  - edit:
      command: str_replace
      path: /workspace/prices.py
      old_str: sum(prices) - discount_percent
      new_str: sum(prices) * (100 - discount_percent) // 100
  - say: This command is still running when the host is drained.
    bash: echo once >>/tmp/began; until [ -e /tmp/drained ]; do sleep 1; done; curl -sS https://docs.example.com/pricing
  - bash: python3 -B -m unittest 2>&1 | tee after.log
  - say: I fixed the discount in prices.py, and both tests pass.
