select min(l_extendedprice), max(l_extendedprice), count(*) from lineitem
