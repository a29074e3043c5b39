select l_shipmode, sum(l_extendedprice), avg(l_discount), count(*) from lineitem group by 1 order by 1
