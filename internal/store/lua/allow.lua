-- Each further key holds the time at which a rate's whole allowance is back. Its two arguments are
-- the cost of a call and the period. All are in microseconds.

local debts, wait = {}, 0
for i = 2, #KEYS do
  local cost, period = ARGV[2 * i - 3], ARGV[2 * i - 2]
  debts[i] = math.max((redis.call('GET', KEYS[i]) or 0) - micros, 0) + cost
  wait = math.max(wait, debts[i] - period)
end
if wait == 0 then
  for i = 2, #KEYS do
    redis.call('SET', KEYS[i], digits(micros + debts[i]), 'PX', digits(debts[i] / 1000 + 2))
  end
end
return wait
