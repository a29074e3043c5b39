select id4, avg(v1), avg(v2), avg(v3) from g1 group by id4
