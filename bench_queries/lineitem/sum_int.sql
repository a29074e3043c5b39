select sum(l_orderkey) from lineitem
