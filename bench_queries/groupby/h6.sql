select id4, id5, median(v3), stddev(v3) from g1 group by id4, id5
