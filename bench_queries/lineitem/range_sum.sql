-- $low: 1000000 | 2000000 | 10000 | 1500000
-- $high: 5000000 | 6000000 | 4010000 | 5500000
select sum(l_quantity), count(*) from lineitem where l_orderkey between $low and $high
