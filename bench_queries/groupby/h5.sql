select id6, sum(v1), sum(v2), sum(v3) from g1 group by id6
