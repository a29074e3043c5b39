select l_shipmode, median(l_extendedprice::double) from lineitem group by 1 order by 1
