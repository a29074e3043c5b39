select id3, sum(v1), avg(v3) from g1 group by id3
