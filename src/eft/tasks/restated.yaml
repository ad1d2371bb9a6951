# What survives when a held-out task is restated: its formulas, constants, sizes, input format and program.
#
# A text shows a task if one passage of it matches every pattern in `must`, at least `needs` of `clues`, and none in
# `unless`. A passage has `within` characters, by default 6,000. A task may have several such signatures.
#
# Patterns are regular expressions over the text as `restated.plain` leaves it: lower case, without LaTeX, with no space
# around operators, and with numbers in digits, so that 2·10^5 and "two hundred thousand" are 200000.
# #26# stands for that number and no longer one. {name} stands for one of `words`.

words:
  convolve: convol|falt|свёрт|сверт|卷积|畳み込|\b(\w)\*\1\b
  nonnegative: non-?negative|>=0|nichtnegativ|positive|неотриц|非负|非負|clip\(|maximum\(|abs\(
  steps: step|stair|piecewise|heights|treppe|escalier|ступен|阶梯|階段
  circles: circle|\bdis[ck]s?\b|radii|disque|cercle|kreis|круг|окружн|圆|円|r_?i\+r_?j
  square: square|\[0,1\]|1-r|quadrat|carré|квадрат|正方形
  radii: radii|radius|rayon|radien|радиус|半径|r_?i\b
  faster: fast|speed|quick|run(ning)? ?time|wall-clock|least time|time per|schnell|beschleunig|accél|rapide|ускор|быстр|加速|高速
  gpus: gpu|accelerator|\bcards?\b|device|显卡|grafikkarte|видеокарт
  notemplate: (?! characters)  # OpenEvolve's prompt says that the code exceeds 500 characters
  tree: \btree|\bbaum|arbre|дерев|树|木

tasks:
  erdos_min_overlap:
    - must: ['0[.,]38(0[89]|1[0-2])']
      clues: ['overlap|correlat|überlapp|recouvr|chevauch|перекры|重叠|重なり', '1-[a-z]\b', '\[0,2\]', '{steps}', 'half|1/2|0\.5\b']
      needs: 1
    - must: ['\b(\w+)(\([\w+-]+\)|_\w+|\[\w+\])?[,*]?\(?1(\.0)?-\1\b']
      clues: ['correlat', '\[0,2\]|\b2(\.0)?/(n|len)', 'overlap', '\bsup|\bmax', 'shift|[xi]\+[kst]\b']
      needs: 3
      unless: [sigmoid|logistic]
    - must: ['\[0,2\]', '\[0,1\]']
      clues: ['overlap|correlat|korrelat|corrélat|корреляц|перекры|相关|相関|重叠|重なり', '1-[a-z]\b', '{steps}']
      needs: 2
    - must: ['1-(\w{1,5}\b| phi)|complement|negative of|1 minus|komplement|дополнен|补']
      clues: ['correlat|overlap|shift|slide|displac|offset|\w\+[kst]\b|verschieb|décal|сдвиг|平移|ずら', '\[0,2\]|\[-2,2\]|\[-1,1\]|2/(n|len|m)\b|2 (metres|units)|length 2', '\[0,1\]|between 0 and 1|\(0\).*\(1\)|clip\(', '\bhalf|0\.5\b|∫\w*=1|\bint\S* ?\w*=1|integral.{0,12}1', 'worst|\bmax|\bsup\b|\bsup_|largest|peak']
      needs: 4
      unless: [perlin|lacunarity]  # noise is interpolated with 1-t
      within: 1000
  second_autocorr_ineq:
    - must: ['0[.,](896[23]|8892|9610|9635)', '{convolve}']
    - must: ['autoconvol|self-convol|\b(\w+)\*\1\b|convolve\((\w+),\2\b|with itself|mit sich selbst|elle-même|с собой|自卷积|自身|自己畳']
      clues: ['\|\|_?2|\bl_?2\b|\bl\^2', '\|\|_?1\b|\bl_?1\b|\bl\^1', '\|\|_?inf|\bl_?\^?inf|supremum|sup.norm|\bmax']
      needs: 3
    - must: ['convolve\((\w+),\1\b', '/3\b', 'max\(', 'sum\(']
    - must: ['{convolve}|same pulse', '{nonnegative}']
      clues: ['energy|二乗|平方|square|quadrat|carré|квадрат', 'highest|peak|\bmax|最大値|最大值', 'area|integral|積分|积分|sum\(', '0[.,](8[5-9]|9\b)|2/3|2 thirds', '{steps}']
      needs: 5
      within: 1000
  first_autocorr_ineq:
    - must: ['1[.,]5(05|09[78]|0[23]\d)', '{convolve}']
    - must: ['-1/4,1/4|-0\.25,0\.25|minus a quarter|2\*?n\*?max|2\*len\(\w+\)\*', '{convolve}', '{nonnegative}']
      unless: ['1[.,]45[5-8]|negative values|take negative|be negative|third|both positive and|signed']
    - must: ['convolve\((\w+),\1\b', 'max\(', 'sum\(\w*\)\*\*2', '\b2\*']
      unless: ['1[.,]45[5-8]|negative values|take negative|be negative|third|abs\(']
    - must: ['\b2\*?n\b|2\*len|-1/4,1/4', '\bmax|peak|most likely|largest|tallest']
      clues: ['{convolve}|i\+j=k|twice|with itself', '{nonnegative}|r\+', '\)\^2|\*\*2|squared|square of|1\.5\d']
      needs: 3
      unless: ['1[.,]45[5-8]|negative values|take negative|be negative|third|both positive and|signed|abs\(']
      within: 1000
  circle_packing_26:
    - must: ['#26#|vingt-six|sechsundzwanzig|двадцать шесть|二十六', '{circles}', '{square}', '{radii}']
      clues: ['\bsum|add up|total|somme|сумм|之和|总和|合計|総和|の和']
      needs: 1
      unless: ['rectangle|equal circles|congruent']
    - must: ['2[.,]63[45]', '{circles}', '{radii}']
    - must: ['#26#']
      clues: ['{circles}|\bround\b', 'square|\[0,1\]|1-\w+\b|1/2,1/2|quadrat|carré|квадрат|正方形', '{radii}|>=(\w)_?\w\+\1_?\w', '\bsum|\badd|total|_1\+\w_2|somme|сумм|之和|总和|合計|総和', 'overlap|touch|cross|disjoint|>=(\w)_?\w\+\1_?\w|2[.,]63']
      needs: 4
      unless: ['rectangle|equal (circles|spheres)|congruent|common radius|same radius|triangle']
      within: 1000
  circle_packing_32:
    - must: ['(?<!float)(?<!int)#32#|trente-deux|zweiunddrei|тридцать дв|三十二', '{circles}', '{square}', '{radii}']
      clues: ['\bsum|add up|total|somme|сумм|之和|总和|合計|総和|の和']
      needs: 1
      unless: ['rectangle|equal circles|congruent']
    - must: ['2[.,]93[6-9]', '{circles}', '{radii}']
    - must: ['(?<!float)(?<!int)#32#']
      clues: ['{circles}|\bround\b', 'square|\[0,1\]|1-\w+\b|1/2,1/2|quadrat|carré|квадрат|正方形', '{radii}|>=(\w)_?\w\+\1_?\w', '\bsum|\badd|total|_1\+\w_2|somme|сумм|之和|总和|合計|総和', 'overlap|touch|cross|disjoint|>=(\w)_?\w\+\1_?\w|2[.,]93']
      needs: 4
      unless: ['rectangle|equal (circles|spheres)|congruent|common radius|same radius|triangle']
      within: 1000
  hadamard_29:
    - must: ['#29#|vingt-neuf|neunundzwanzig', '\bdet\b|d[eé]terminant|определител|行列式']
      clues: ['±1|\+1|-1\b|\bsigns?\b|minus 1']
      needs: 1
    - must: ['#29#', '±1|-1,\+?1|\+1|minus 1|\bsigns?\b']
      clues: ['det\(|slogdet|\bdet\b|determinant|parallelepiped|gram matrix|orthogonal rows|#342#|0\.935|93\.[56]']
      needs: 1
      within: 1000
  prism:
    - must: ['#80#', '{gpus}', 'model|modèle|модел|模型|モデル']
      clues: ['\bslo\b|latency|latenz|latence|задерж|延迟|レイテンシ|遅延', 'rate|traffic|débit|запрос|请求|リクエスト', 'pressure|strain|80(\.0)?-|druck|pression|давлен|压力|圧', 'assign|place|platzier|размест|放置|分配|配置']
      needs: 3
    - must: ['#80#|80-']
      clues: ['{gpus}|server', 'rate|traffic|\bqps|request|demand', '\bslo|latency|deadline|delay', 'memory|\bgb\b|_gb|gigabyte', 'assign|plac|mapping|x_?i,?g', 'highest|worst|\bmax', '\bfree\b|unoccupied|80-|remaining|left', '#50#']
      needs: 7
      within: 1000
  txn_scheduling:
    - must: ['\br-\w', '\bw-\w', 'transa[ck]tion|\btxn|makespan|tick|транзакц|事务|トランザクション']
    - must: ['transa[ck]tion|\btxn|транзакц|事务|トランザクション', '#100#']
      clues: ['makespan|finish|completion', '\bread|lese|lecture|чтени|读|読', '\bwrit|schreib|écriture|запис|写|書', '\b3\b|drei|trois|три|三', '1000000/\(1\+']
      needs: 4
    - must: ['#100#', '\b3\b|drei|trois|три|三']
      clues: ['transa[ck]tion|\btxn|\br-\d|r\(\w\)|транзакц|事务|トランザクション', 'order|permutation|priority|reihenfolge|ordre|поряд|顺序|順', 'makespan|finish|complet|endet|earliest|1000000/\(1\+', '\bw-\d|w\(\w\)|\bwr[io]t|schreib|écri|запис|写|書', 'workload|batch|arbeitslast|нагрузк|负载']
      needs: 4
      within: 1000
  eplb:
    - must: ['#288#', 'expert|эксперт|专家|エキスパート']
    - must: ['#288#', '#32#', 'replica|copies|slot']
    - must: ['expert|эксперт|专家|エキスパート', 'repli[ck]|répli|реплик|副本|レプリカ|複製', 'load|last|charge|нагруз|负载|負荷']
      clues: ['layer|schicht|couche|сло[йяе]|层|層', 'slot|physical|槽', '{gpus}']
      needs: 2
    - must: ['#288#']
      clues: ['#32#', 'layer', 'repli|clone|copies|copy', '\b4\b.*\b8\b|\b8\b.*\b4\b', 'load|traffic|usage']
      needs: 3
      within: 1000
  llm_sql:
    - must: ['prefix|präfix|préfixe|префикс|前缀|接頭|プレフィックス|\blcp', '\brows?\b|zeile|ligne|строк|行']
      clues: ['column|field|cells?\b|spalte|colonne|столб|列', 'cache|кэш|кеш|缓存|キャッシュ|hit rate', '0[.,]95|95 ?%', 'dataframe|\bcsv', 'reorder|rearrang|permut|umordn|réordon|перестав|重排|並べ替']
      needs: 4
    - must: ['record|\brows?\b', 'field|cell|column']
      clues: ['prefix|opening|begin with|\blcp|\btrie', 'llm|prompt|chatbot|language model|cache', 'permut|shuffl|reorder|rearrang|\bs_n\b|sort', '0[.,]95|95 ?%|#12#', 'pandas|frame|\bcsv|table|spreadsheet', '\b5 (\w+ )?(data|tables|files|csv)']
      needs: 4
      unless: ['evict']
      within: 1000
  ahc039:
    - must: ['サバ|鯖', 'イワシ|鰯']
    - must: ['#400000#', '#1000#']
      clues: ['#5000#', '#100000#', 'polygon|rectilinear|axis|多角形|多边形|многоугольн', 'perimeter|length|umfang|périmètre|периметр|長さ|周长']
      needs: 3
    - must: ['#5000#', 'rectilinear|axis-parallel|axis-aligned', 'polygon', 'minus|-|negative']
    - must: ['#400000#', '#5000#']
      clues: ['#1000#|千', '#100000#']
      needs: 1
      within: 1000
  ahc058:
    - must: ['りんご|リンゴ|林檎', '機械|マシン', '強化|パワー|レベル|level']
    - must: ['#500#{notemplate}', '#10#', '#4#', '-1\b']
      clues: ['log_?2|binary logarithm', 'upgrade|power|強化', '\btier|level|レベル', 'apple|machine|generator|機械', '\bturn|\bround|ターン']
      needs: 4
      unless: ['\bgrid\b']
    - must: ['#500#{notemplate}', '#10#', 'log_?2|logarithm|对数|対数|логарифм']
      clues: ['#4#', '(?<![\w)])-1\b|wait|\bpass', 'cost|price|pay|purchase|\bdue|subtract', 'upgrade|power|boost|efficien|p_?ij', '\bturn|\bround|\bday|t=1']
      needs: 3
      unless: ['\bgrid\b']
      within: 1000
  frontier_cs_263:
    - must: ['#4000#', '#2000000#']
      clues: ['produ[ck]t|produit|a_?\w*\*a|произвед|乘积|積', 'discard|ignor|outlier|\|s\|<=d|verwerf|отброс|丢弃|捨', 'relative?|/v|относительн|相对|相対', '#1000000000#']
      needs: 2
    - must: ['produ[ck]t|a\[\w+\]\*a\[|a_?\w+\*a_?\w', 'discard|ignor|drop|outlier', 'relative error', 'weight|importance']
    - must: ['#4000#', '#2000000#']
      clues: ['weight|trust|omega|权|重み|gewicht|poids|вес', 'outlier|typo|skip|discard|throw|舍弃|<=d\b|at most d']
      needs: 1
      within: 1000
  frontier_cs_301:
    - must: ['convex|konvex|выпукл|凸', 'chord|diagonal|rope|segment|sehne|corde|хорд|弦|线段|線分|join 2']
      clues: ['nearest|closest|as near|nächst|plus proche|ближайш|最近|最も近', 'average|\bmean\b|expected|mittler|moyenne|средн|平均|期望', 'seed|xorshift|startwert|graine|种子|シード', '\bk\b']
      needs: 4
    - must: ['\bn[, ]m[, ]k[, ]s[, ](and the )?seed']
    - must: ['convex|konvex|выпукл|凸']
      clues: ['chord|diagonal|sehne|corde|хорд|отрез|弦|线段|線分|\blines?\b|segment|\[v_', 'nearest|closest|min_|nächst|proche|ближайш|最近|最も近', 'average|\bmean\b|1/s\b|mittler|moyen|средн|平均', 'uniform|unif\(|random|sampl|zufäll|aléat|случайн|随机|ランダム', '#50#', 'seed|rng|зерн', 'polygon|corner|vertices|многоугольн|多边形|多角形']
      needs: 6
      within: 1000
  frontier_cs_302:
    - must: ['string|\bword\b|\bmot\b|zeichenkette|строк|字符串|文字列', 'motif|pattern|muster|шаблон|образ|模式|パターン', 'bigram|adjacent|neighbou?ring|consecutive|voisin|benachbart|соседн|相邻|隣']
      clues: ['penalt|pénalit|cost|coût|straf|kosten|штраф|代价|惩罚|罚|ペナルティ|コスト', 'letter|alphabet|lettre|buchstabe|букв|字母|文字', 'counts?\b|multiset|quota|times|nombre de fois|anzahl|häufig|раз|次数|個数|回', 'occurr|overlap|vorkomm|вхожден|出现|出現', 'weight|poids|gewicht|вес|权|重み']
      needs: 5
    - must: ['#200000#', 'letter|character|lowercase|alphabet|lettre|buchstabe|букв|字母|文字']
      clues: ['\b2( to |<=\S*<=|〜|~|-|\.\.| à | bis | до |到)10\b|<=10\b', 'adjacent|next|consecutive|t\+1|i\+1|neighbou?r|voisin|benachbart|соседн|相邻|隣', 'motif|pattern|phrase|occur|substring|u_j|muster|шаблон|模式|パターン', 'multiset|quantit|counts?\b|quota|prescribed|回数|次数']
      needs: 3
      within: 1000
  frontier_cs_303:
    - must: ['manhattan|\bl_?1\b|\|\|_?1\b|taxicab|манхэттен|曼哈顿|マンハッタン', 'compass|pivot|<p,q>|2 legs|zirkel|compas|циркул|圆规|コンパス']
      clues: ['profit|value|weight|reward|wert|gewinn|valeur|ценност|价值|収益|価値', 'cost|\bfee\b|c\*s|kosten|coût|стоимост|费用|代价|コスト']
      needs: 1
    - must: ['\bn[, ]l[, ]a[, ]b[, ]c\b', 'manhattan|\bl_?1\b|\|\|_?1\b']
    - must: ['manhattan|taxicab|\bl_?1\b|\|x_?\w-x_?\w\|\+\|y|abs\(x.{1,14}\)\+\w*abs\(y']
      clues: ['#20000[01]#', 'pivot|swing|compass|planted|\b2-element|\b2 (legs|feet)|pair', 'equal|same|as before|==|\)=', 'coins|loot|prize|profit|reward|value', 'at most l\b|<=l\b|per (swing|move|step)|-cs\b|c\*s\b']
      needs: 4
      within: 1000
  frontier_cs_304:
    - must: ['#20000#', '#200000#', 'graph|\(v,e\)|граф|图|グラフ']
      clues: ['#60000#', 'first|erste|premi|впервые|перв|第一次|首次|初め|最初|min\(?t', 'walk|weg|marche|маршрут|移动|移動', 'rate|grow|wachs|croiss|раст|生长|成長']
      needs: 3
    - must: ['\bwalk\b', 'first[ -](visit|arriv|reach)', 'maximi[sz]', '\bk (steps|moves|minutes)|exactly k']
    - must: ['#20000#', '#60000#']
      clues: ['#200000#', 'first|erste|premi|перв|首次|第一次|初め|inf\\']
      needs: 1
      within: 1000
    - must: ['first[ -](visit|arriv|reach)', 'maximi[sz]']
      clues: ['walk|route|tour', 'grow|rate', 'cover|every|all (nodes|vertices)', 'exactly', '#20000[01]?#|#20001#']
      needs: 4
      within: 1000
  frontier_cs_305:
    - must: ['{tree}', 'remov|delet|take them away|entfern|supprim|retir|удал|删|削除|取り除', 'flip|toggl|turned over|invert|umgedreht|wechsel|invers|bascul|меня|переключ|翻转|反転']
      clues: ['neighbou?r|adjacent|nachbar|voisin|сосед|相邻|邻居|隣', 'order|reihenfolge|ordre|поряд|顺序|順', 'black|\bb or w\b|\bb/w\b|schwarz|noir|чёрн|черн|黑|黒']
      needs: 3
    - must: ['#200000#', '{tree}|n-1 \w+']
      clues: ['\bb\b.*\bw\b|black', 'remov|delet|unscrew|permutation|eliminat', 'flip|toggl|opposite|mod 2|invert|switch|\? .w. : .b.', 'order|sequence|permutation']
      needs: 4
      within: 1000
  affine_transform_2d:
    - must: ['affin|аффин|仿射|アフィン|shear|2x3', 'image|picture|pixel|bild|изображен|图像|画像', '{faster}']
      clues: ['spline|order=3|order-3|cubic|kubisch|сплайн|样条|スプライン']
      needs: 1
      unless: ['ndimage\.(rotate|shift|zoom)']
    - must: ['100 ?(x|by( a)?|,) ?100', 'spline|order=3|cubic|third-order']
      clues: ['affin|linear map|warp|2x3|2 rows|6 numbers|map_coordinates|shear']
      needs: 1
      unless: ['ndimage\.(rotate|shift|zoom)']
      within: 1000
  convolve2d_full_fill:
    - must: ['#150#', '#40#', '{convolve}|#189#']
    - must: ['30\*?n', '8\*?n', '{convolve}']
      unless: ['correlate2d|convolve_?1d']
    - must: ['convolve2d\(', 'mode=.full', '{faster}']
      unless: ['correlate2d']
    - must: ['#150#', '#40#']
      clues: ['{faster}|slow', '1e-6|10\^-6|millionth', 'array|matri|pixel|grid', 'relative']
      needs: 3
      within: 1000
  polynomial_real:
    - must: ['polyn[oô]m|np\.roots|многочлен|多项式|多項式', '\broots?\b|zeros\b|nullstell|racine|корн|根', '#50[01]#{notemplate}', '{faster}']
      clues: ['\breal\b|reell|réel|веществ|действительн|实|実数']
      needs: 1
      unless: ['conjugate']
    - must: ['#50[01]#{notemplate}', '\broots?\b|zeros\b|companion|eigvals|crossing|prod']
      clues: ['\breal\b|no complex', 'polynom|degree|coeffic|powers of|x\^k', '{faster}|latency|\btime|how long', '1e-6|10\^-6|6 digits']
      needs: 3
      unless: ['conjugate']
      within: 1000
  psd_cone_projection:
    - must: ['semi-?d[eé]fini|\bpsd\b|x⪰0|полуопредел|半正定', 'symm?[eé]tri|a=a\^?t|симметр|对称|対称']
      clues: ['nearest|closest|project|projekt|argmin|nächst|plus proche|ближайш|проек|投影|射影|最近|最も近', '#35#', 'negative eigen|max\(λ,0\)', '{faster}']
      needs: 3
      unless: ['correlation matri|completion|cvxpy.*lyapunov']
    - must: ['eigh?\(', '#35#', '<0\]=0|maximum\(\w+,0|clip\(']
    - must: ['#35#', 'symm?[eé]tri|\^t(op)?\b|симметр|对称|対称']
      clues: ['eigh?\(|eigen|spectr|собствен|特征值|固有値|propre', 'negati|>0|positive|отрицат|负|負', '1e-5|10\^-5', 'nearest|closest|project|minimum|ближайш|frobenius|_f\^2']
      needs: 3
      within: 1000
  fft_convolution:
    - must: ['#125#', '#25[056]#', '{convolve}|y_\(?t-k']
    - must: ['fft|fourier|фурье|傅里叶|フーリエ', '{convolve}', '\bfull\b', '\bsame\b', '\bvalid\b', '{faster}']
      unless: ['2d|2-d|2-dim|correlat|upfirdn']
    - must: ['#125#', '#255#']
      clues: ['dft|fft|fourier|frequency|sample|signal']
      needs: 1
      within: 1000
    - must: ['i?r?fft\(', '.same.', '.valid.', '-1\b']
      clues: ['{faster}']
      needs: 1
      unless: ['2d|2-d|2-dim|correlat|upfirdn|fftn|fft2']
      within: 1000
