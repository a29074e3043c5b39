select l_returnflag, count(distinct l_partkey) from lineitem group by 1 order by 1
