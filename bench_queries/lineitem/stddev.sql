select l_linestatus, stddev(l_extendedprice), corr(l_quantity, l_extendedprice) from lineitem group by 1 order by 1
