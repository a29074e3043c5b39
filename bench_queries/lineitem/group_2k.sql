select l_shipdate, sum(l_quantity), count(*) from lineitem group by 1 order by 1
