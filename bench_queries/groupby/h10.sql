select id1, id2, id3, id4, id5, id6, sum(v3), count(*) from g1 group by all
